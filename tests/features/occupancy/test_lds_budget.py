import pytest

from kernel_usage.model.errors import UsageError
from support import call


@pytest.mark.parametrize(
    ("arch", "tile", "more", "expected"),
    [
        ("gfx942", "256x256x64", {}, (True, 65536, 65536, 64)),
        ("gfx942", "256x256x65", {}, (False, 66560, 65536, 64)),
        ("gfx942", "256x256x64", {"pipeline": "compv4"}, (False, 65536, 32768, 32)),
        (
            "gfx942",
            "128x128x64",
            {"pipeline": "compv4", "double_buffer": True},
            (True, 32768, 32768, 64),
        ),
        ("gfx950", "256x256x64", {"double_buffer": True}, (True, 65536, 81920, 80)),
        ("gfx1250", "128x64x64", {"dtype_b": "int4"}, (True, 24576, 327680, 853)),
        ("gfx942", "128x64x64", {"dtype_a": "pk_fp4", "dtype_b": "fp8"}, (True, 8192, 65536, 512)),
        ("gfx1300", "256x256x128", {}, (False, 131072, 65536, 64)),
    ],
)
def test_the_dispatchers_rules(arch, tile, more, expected):
    answer = call("lds_budget", arch=arch, tile=tile, **more)
    assert (answer["fits"], answer["footprint"], answer["budget"], answer["largest_k"]) == expected


def test_it_names_the_gpus_on_which_a_tile_fits():
    answer = call("lds_budget", arch="gfx942", tile="256x256x128")
    assert answer["fits_on"] == ["gfx950", "gfx1250", "gfx1251", "gfx1310"]


@pytest.mark.parametrize(
    ("more", "message"),
    [({"pipeline": "v9"}, "compv3"), ({"dtype_a": "half"}, "fp16"), ({"tile": "0x1"}, "MxNxK")],
)
def test_unknown_words_list_the_known_ones(more, message):
    with pytest.raises(UsageError, match=message):
        call("lds_budget", **{"arch": "gfx942", "tile": "1x1x1", **more})
