"""Tallymark: evaluate LLM agents, and know whether to trust the answer."""

from importlib import import_module

from tallymark.core.version import __version__ as __version__

# Each name is imported on first use, so a program pays only for what it touches.
# `__init__.pyi` gives type checkers and editors the same names.
_MODULES = {
    "agents.agent": "Agent",
    "agents.tools": "tool",
    "analysis.comparison": "CaseChange ScorerChange",
    "analysis.gate": "GateReport",
    "analysis.metrics": "MetricSummary",
    "analysis.repeats": "FlakyCase",
    "auditing.audit": "JudgeAudit audit_judge sample_to_label",
    "benchmarking.benchmark": "Benchmark",
    "benchmarking.results": "BenchmarkResults",
    "core.errors": "DatasetError EvalError ModelAccessError ModelError "
    "PlatformError PlatformNotConnectedError StoreError "
    "UsageError",
    "core.records": "AgentResult CaseResult ScorerResult",
    "core.run": "AgentSpec",
    "core.usage": "ModelCall Usage",
    "datasets.dataset": "Dataset",
    "messages.traces": "Step Trace",
    "models.client": "LLMClient",
    "models.exchange": "LLMResponse ToolCall",
    "models.pricing": "set_rate_overrides",
    "pytest_plugin.marks": "case pytest_dataset",
    "remote.connection": "connect disconnect",
    "replaying.replay": "ForkedReplay Replay ReplayResult",
    "runs.evaluate": "aevaluate evaluate",
    "runs.options": "RunOptions",
    "runs.rescore": "arescore rescore",
    "runs.results": "EvalResults RunComparison",
    "runs.verdicts": "compare_runs gate load_run",
    "scorers.base": "Scorer",
    "scorers.budgets": "CostUnder Latency",
    "scorers.combining": "AllOf Not Weighted",
    "scorers.deepeval": "DeepEvalModel DeepEvalScorer",
    "scorers.judges.conversations": "ConversationCoherence ConversationRelevancy GoalCompletion "
    "KnowledgeRetention RoleAdherence",
    "scorers.judges.criteria": "GEval LLMJudge",
    "scorers.judges.decision": "DecisionJudge",
    "scorers.judges.injection": "PromptInjection",
    "scorers.judges.moderation": "OpenAIModeration",
    "scorers.judges.pairwise": "PairwiseJudge",
    "scorers.judges.panel": "JudgePanel",
    "scorers.judges.qualities": "AnswerRelevancy Bias ReflectionQuality TaskCompletion Toxicity",
    "scorers.judges.rag": "ContextPrecision ContextRecall Faithfulness Hallucination",
    "scorers.numbers": "NumericMatch",
    "scorers.privacy": "PIILeakage",
    "scorers.retrieval": "MRR NDCGAtK PrecisionAtK RecallAtK",
    "scorers.sample": "Sample",
    "scorers.semantic": "SemanticSimilarity",
    "scorers.similarity": "BLEUScore ChrF LevenshteinDistance ROUGEScore TokenF1",
    "scorers.structured": "JSONMatch JSONSchema JSONValid",
    "scorers.text": "Contains ExactMatch LengthBetween RegexMatch",
    "scorers.trajectories": "CycleEfficiency ForbiddenTools PathCorrectness "
    "StepEfficiency ToolCallCorrectness ToolUsageAccuracy "
    "TrajectoryMatch",
    "simulation.generate": "agenerate_scenarios generate_scenarios",
    "simulation.harden": "HardeningReport Recommendation aharden harden",
    "simulation.results": "SimulationResult SimulationResults",
    "simulation.scenarios": "Scenario SimulatedUser load_scenarios save_scenarios",
    "simulation.simulate": "asimulate simulate",
    "store.cache": "clear_judge_cache",
    "store.prompts": "Prompt PromptCatalog",
    "tracing.spans": "record_guardrail traced",
    "tracing.stored": "import_traces list_traces load_trace mark_trace prune_traces",
    "tracing.switch": "disable_tracing enable_tracing",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tallymark' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tallymark.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
