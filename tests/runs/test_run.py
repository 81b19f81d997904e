import json

import pytest
from pydantic import ValidationError

from kernel_usage.features.report.answer import Report
from kernel_usage.runs.run import Run


def test_a_running_run_is_saved_small_and_a_finished_one_whole():
    def saved(run):
        run.save()
        return (run.folder / "run.json").read_text()

    run = Run(tool="build", target="t")
    run.unit_seconds = {f"unit{number}": number for number in range(5000)}
    run.errors = [f"error {number}" for number in range(5000)]
    assert len(saved(run)) < 2000
    assert json.loads(saved(run))["unit_seconds"]["unit4999"] == 4999
    run.status = "failed"
    assert Run.model_validate_json(saved(run)) == run


@pytest.mark.parametrize(
    "fields",
    [{"total": "many"}, {"totl": 1}, {"kernels": [{"vgprs": "?"}]}, {"kernels": [{"x": 1}]}],
)
def test_an_answer_of_the_wrong_shape_cannot_be_made(fields):
    with pytest.raises(ValidationError):
        Report(summary="", warnings=[], **fields)
