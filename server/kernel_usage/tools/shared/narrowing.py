"""Applies a view's `match`, `where` and `sort`, which reports and comparisons share."""

from kernel_usage.analysis.conditions import Condition
from kernel_usage.analysis.focus import FocusName, focus_of_request, request_warnings
from kernel_usage.analysis.kernel_values import is_field, parameter_text
from kernel_usage.analysis.ordering import parse_sort, sorted_by
from kernel_usage.analysis.selection import select
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.tools.shared.arguments import View


class Narrowing:
    """The kernels that a view leaves, and what has to be said about the others."""

    def __init__(self, kernels: list[Kernel], view: View) -> None:
        self._view, self._all = view, kernels
        self.focus: FocusName | None = view.focus or focus_of_request(view.request or "")
        self.warnings: list[str] = []
        self.outcome: str | None = None  # of the condition, in words
        self.undecided: int | None = None
        self.kernels = select(kernels, view.match) if view.match else kernels
        self.matching = len(self.kernels)
        self._names = [key.name for key in parse_sort(view.sort)] if view.sort else []
        if view.where and self.kernels:
            self._apply(view.where)
        if view.request and not (view.focus or view.where or view.sort or view.match):
            self.warnings += request_warnings(view.request)

    def in_order(self, kernels: list[Kernel]) -> list[Kernel]:
        """As `sort` says, or else as they are."""
        sort = self._view.sort
        return sorted_by(kernels, sort, among=self._all) if sort and self._all else kernels

    def parameters(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's values of the parameters that `where` and `sort` name."""
        texts = {name: parameter_text(kernel, name) for name in self._names if not is_field(name)}
        return {name: text for name, text in texts.items() if text is not None}

    def _apply(self, where: str) -> None:
        condition = Condition(where, self.kernels)
        sifted = condition.sift()
        self._names = [*condition.getters, *self._names]
        count = f"{len(sifted.meeting):,} of {plural(len(self.kernels), 'kernel')}"
        self.outcome = f"{count} meet the condition {' '.join(where.split())}"
        if sifted.undecided:
            self.outcome += f"; for {len(sifted.undecided):,} it is unknown"
        self.outcome += "."
        if not sifted.meeting and (ranges := condition.ranges()):
            self.outcome += f" Among them, {ranges}."
        self.kernels, self.undecided = sifted.meeting, len(sifted.undecided)
        self.warnings += sifted.warnings
