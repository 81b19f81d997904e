from support import call, compiler_says


def summary(built, focus, **arguments):
    return call("report", source=built / "kernels.s", focus=focus, **arguments)["summary"]


def test_it_claims_nothing_about_what_it_did_not_look_at(built):
    assert summary(built, "sgpr_spill", match="recursive") == (
        "0 of 1 kernel spill SGPRs. Outside this focus: 1 with a dynamic stack."
    )
    assert summary(built, "vgpr_spill", match="private_array") == (
        "0 of 1 kernel spill VGPRs. Outside this focus: 1 with scratch but no spills."
    )


def test_only_graver_findings_are_mentioned(built):
    assert summary(built, "scratch", match="private_array") == "1 of 1 kernel use scratch."
    assert summary(built, "vgpr_spill") == "1 of 5 kernels spill VGPRs."
    assert "1 with spills at a register cap" in summary(built, "lds")


def test_the_registers_focus_does_not_read_as_praise(built, log):
    short = sum(k["vgprs"] + k["agprs"] > 64 for k in compiler_says(log).values())
    assert summary(built, "registers") == (
        f"1 of 5 kernels spill, and {short - 1} more have too many VGPRs for maximum occupancy."
    )
