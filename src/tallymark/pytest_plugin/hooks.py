"""The plugin that pytest loads. It imports nothing more of Tallymark until a test needs it."""

import os
from collections.abc import Generator
from importlib.util import find_spec
from typing import Any

import pytest

from tallymark.pytest_plugin.names import EVALUATOR, FIXTURES, MARKER, RUN_ID, STOPPED, is_gated


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("tallymark", "evaluations with Tallymark")
    # fastaiagent's plugin has options of the same names, and a clash stops pytest from starting.
    is_taken = find_spec("fastaiagent") and not pluginmanager.is_blocked("fastaiagent")

    def add(name: str, **settings: Any) -> None:
        flag = f"--tallymark-{name}" if is_taken else f"--eval-{name}"
        group.addoption(flag, dest=f"tallymark_{name.replace('-', '_')}", **settings)

    add(
        "fail-under",
        action="append",
        metavar="METRIC=MIN",
        help="Judge the eval tests together, as in overall.pass_rate=0.9. May be repeated.",
    )
    add("baseline", metavar="RUN|FILE", help="Judge them together, against this run.")
    add("tolerance", type=float, default=0.0, metavar="SHARE", help="The drop to allow.")
    add("max-reruns", type=int, metavar="N", help="The most reruns to settle it; 0 for none.")
    add("allow-changes", action="store_true", help="Compare only what both runs have.")
    add("max-error-rate", type=float, metavar="SHARE", help="The errors to allow: none.")
    add("max-skip-rate", type=float, metavar="SHARE", help="The skips to allow a scorer: half.")
    add("no-check-judges", action="store_true", help="Show no wrong answers to any judge.")
    add("run-name", metavar="NAME", help="A name to find the run by.")
    add("judge", metavar="PROVIDER:MODEL", help="The model for judges that have none.")
    add("no-cache", action="store_true", help="Do not use the judge cache.")
    add("db", metavar="PATH|URL", help="The store; else TALLYMARK_DB, else in the rootdir.")
    add(
        "report",
        action="append",
        metavar="FILE",
        help="Write a .json, .xml, .md, .html or .csv report. May be repeated.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}: set by tallymark.case and pytest_dataset")
    given = getattr(config, "workerinput", {}).get("tallymark_run_id")
    config.stash[RUN_ID] = given or os.urandom(6).hex()
    if not hasattr(config, "workerinput"):  # under xdist, only the controller keeps the run
        config.pluginmanager.register(_Controller(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marks := list(metafunc.definition.iter_markers(MARKER)):
        from tallymark.pytest_plugin.cases import parametrize

        parametrize(metafunc, marks)


@pytest.fixture
def eval_case(request: pytest.FixtureRequest) -> Any:
    """The case that `@case` or `@pytest_dataset` gave this test, as a dict."""
    if hasattr(request, "param"):
        return request.param
    mark = request.node.get_closest_marker(MARKER)
    return mark and mark.kwargs["item"]


@pytest.fixture
def _tallymark_evaluator(request: pytest.FixtureRequest, eval_case: Any) -> Any:
    from tallymark.pytest_plugin.evaluator import Evaluator

    evaluator = request.node.stash[EVALUATOR] = Evaluator(request.node, eval_case)
    return evaluator


@pytest.fixture
def evaluate_one(_tallymark_evaluator: Any) -> Any:
    """Run an agent on this test's case, and score it."""
    return _tallymark_evaluator.run


@pytest.fixture
def aevaluate_one(_tallymark_evaluator: Any) -> Any:
    """`evaluate_one` to await, which runs an async agent on the test's own loop."""
    return _tallymark_evaluator.arun


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if not FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        from tallymark.pytest_plugin.evaluator import annotate

        annotate(report, item)
    return report


class _Controller:
    """Starts a `Session` at the first sign of an evaluation, and passes the reports on to it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: Any = None
        self._crashes: list[str] = []
        self._gap: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tallymark_run_id"] = self._config.stash[RUN_ID]

    def pytest_keyboard_interrupt(self) -> None:  # `pytest.exit()` too, whatever its code
        self._gap = self._gap or STOPPED

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._gap = f"pytest could not collect {report.nodeid}"

    def pytest_sessionstart(self) -> None:
        asked = is_gated(self._config) or self._config.getoption("tallymark_report")
        if asked and not self._config.getoption("collectonly"):
            self._start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "tallymark"):
            self._start().add(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._crashes.append(crashitem)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        if self._session is not None:  # now, as reruns set up fixtures that pytest then tears down
            self._session.close_run(session, self._crashes, self._gap)
        result = yield
        if self._session is not None:
            self._session.decide(session)
        return result

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._session is not None:
            self._session.report(terminalreporter)

    def _start(self) -> Any:
        if self._session is None:
            from tallymark.pytest_plugin.session import Session

            self._session = Session(self._config)
        return self._session
