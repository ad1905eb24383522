"""What the report holds, in order."""

from truetune.core.report_items import ReportItem
from truetune.report import audit_views, performance, search_views
from truetune.report.contents import Contents
from truetune.report.prices import Marks
from truetune.report.trade_views import Listing, Trades, breakdowns, trade_listing

Item = ReportItem | Listing | Marks


def _trades(contents: Contents) -> list[Item]:
    if not any(len(graded.ledger.trades) for graded in contents.grades.values()):
        return []
    trades = Trades(contents)
    marks = Marks.of(contents, trades)
    has_sides = any(item.title.endswith(" by side") for item in contents.report_items)
    return [*([marks] if marks.lines else []), trade_listing(trades), *breakdowns(trades, has_sides)]


def sections(contents: Contents) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = {
        "Results": [*performance.results(contents)],
        "Details": [*contents.report_items],
        "Returns": [*performance.returns(contents), *audit_views.sources(contents)],
        "Trades": _trades(contents),
        "Luck": [*audit_views.luck(contents)],
        "Walk-forward": [*performance.walk_forward(contents)],
        "Search": [*search_views.search(contents)],
        "Stress": [*audit_views.stress(contents)],
    }
    return {title: items for title, items in found.items() if items}
