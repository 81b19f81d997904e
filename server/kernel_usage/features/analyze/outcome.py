"""What a run of `analyze` or `build` keeps besides its kernels. Each step adds its own fields."""

from kernel_usage.answers.answer import Omittable
from kernel_usage.features.analyze.changed import Changed
from kernel_usage.features.analyze.found import FoundRow
from kernel_usage.features.analyze.plans import Plan
from kernel_usage.features.report.parse_log import ReportFiles


class Outcome(ReportFiles):
    """An answer has these at its top, beside the fields of a report."""

    found: Omittable[list[FoundRow]] = None  # for names or a profile: where each kernel is made
    changed: Omittable[Changed] = None  # with `changed`: what the edits reach
    plan: Omittable[Plan] = None  # with `dry_run`
    first_bad_commit: str | None = None  # with `find_commit`; null if no commit is to blame
    saved: Omittable[list[str]] = None
    save_error: Omittable[str] = None
