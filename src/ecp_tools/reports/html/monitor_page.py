"""Assembles the page of `ecp monitor`: what needs attention first, then the fleet."""

from collections.abc import Iterator, Mapping

from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.monitoring.results import MonitoredAgent, Story
from ecp_tools.reports import monitor_tally, phrases, stories
from ecp_tools.reports.event_settings import settings_lines
from ecp_tools.reports.html.badges import status_badge
from ecp_tools.reports.html.document import Heading, document, note
from ecp_tools.reports.html.level_chart import level_chart
from ecp_tools.reports.html.markup import Markup, element, isolated

_MOST_FINDINGS = 20
_MOST_CHARTED_AGENTS = 200
_HOW_TO_READ = (
    "Delivery is 1 minus the retried, incomplete and error flags per record. An alarm stays open "
    "until the level returns or the change is accepted. A cause is a lead to follow, not proof. "
    "Days are UTC."
)


def monitor(result: MonitorResult) -> str:
    """Return the HTML page."""
    # Names can hold anything, so links go by position.
    agents = {f"agent-{rank}": agent for rank, agent in enumerate(result.agents, start=1)}
    cards = {
        anchor: _card(agent, anchor, sentences, has_charts=rank < _MOST_CHARTED_AGENTS)
        for rank, (anchor, agent) in enumerate(agents.items())
        if (sentences := _sentences(agent, result)) or agent.stories
    }
    summary = element("p", element("strong", f"{monitor_tally.tally(result)}."))
    coverage = (element("p", sentence) for sentence in monitor_tally.coverage(result, str))
    sections = [
        *(note(element("p", each.text), fails=each.fails) for each in monitor_tally.notes(result)),
        _findings(result),
        *cards.values(),
        _fleet(agents, cards),
        element("div", *coverage, class_="coverage"),
    ]
    heading = Heading("Agent monitor", monitor_tally.outcome(result), summary)
    return document(heading, sections, _HOW_TO_READ)


def _sentences(agent: MonitoredAgent, result: MonitorResult) -> list[str]:
    gates = stories.standing(agent, result) if agent.failed_gates else ()
    return [*gates, *stories.recent_history(agent, result, str)]


def _card(agent: MonitoredAgent, anchor: str, sentences: list[str], *, has_charts: bool) -> Markup:
    alarms = {alarm.metric: alarm for story in agent.stories for alarm in story.alarms}
    charts = (
        level_chart(metric, agent.daily_levels[metric], alarms.get(metric))
        for metric in dict.fromkeys([*alarms, "delivery"])
        if has_charts and metric in agent.daily_levels
    )
    return element(
        "section",
        element("header", element("h2", isolated(agent.agent)), status_badge(agent)),
        *(element("div", *_story(story), class_="explanation") for story in agent.stories),
        *(element("p", sentence, class_="explanation") for sentence in sentences),
        element("div", *charts, class_="charts levels"),
        id=anchor,
        class_=f"card {'failed' if agent.fails else 'watch'}",
    )


def _story(story: Story) -> Iterator[Markup]:
    for alarm, text in stories.tell(story, str):
        yield element("p", element("b", "NEW", class_="new") if alarm.is_new else None, text)
    yield element("p", stories.invitation(story), class_="invitation")
    lines = (element("div", line) for line in settings_lines(story.event))
    yield element("div", *lines, class_="settings", translate="no")


def _fleet(agents: Mapping[str, MonitoredAgent], cards: Mapping[str, Markup]) -> Markup:
    titles = ("Agent", "Status", "Days", "Delivery now", "Last seen")
    rows = (
        element(
            "tr",
            element(
                "th",
                element("a", isolated(agent.agent), href=f"#{anchor}" if anchor in cards else None),
                scope="row",
            ),
            element("td", status_badge(agent)),
            element("td", f"{agent.days:,}"),
            element("td", phrases.number(agent.delivery, ".2f")),
            element("td", phrases.minute(agent.last_seen)[:10]),
        )
        for anchor, agent in agents.items()
    )
    header = element("tr", *(element("th", title, scope="col") for title in titles))
    return element(
        "table",
        element("thead", header),
        element("tbody", *rows),
        class_="fleet",
        aria_label="All agents, worst first",
    )


def _findings(result: MonitorResult) -> Markup | None:
    found = monitor_tally.notable_findings(result)
    items = [
        element("li", f"{each.path}:{each.line}: {each.rule}: {phrases.what_is_wrong(each)}")
        for each in found[:_MOST_FINDINGS]
    ]
    if len(found) > _MOST_FINDINGS:
        items.append(element("li", "More are in --format json."))
    return note(element("p", "Found in the logs:"), element("ul", *items)) if items else None
