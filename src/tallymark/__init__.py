"""Tallymark: evaluate LLM agents, and know whether to trust the answer."""

from importlib import import_module

from tallymark.core.version import __version__ as __version__

# Each name is imported on first use, so a program pays only for what it touches.
# `__init__.pyi` gives type checkers and editors the same names.
_MODULES = {
    "agents.agent": ("Agent",),
    "agents.tools": ("tool",),
    "core.traces": ("Step", "Trace"),
    "tracing.spans": ("record_guardrail", "traced"),
    "tracing.stored": ("import_traces", "list_traces", "load_trace", "mark_trace", "prune_traces"),
    "tracing.switch": ("disable_tracing", "enable_tracing"),
    "workflows.replay": ("ForkedReplay", "Replay", "ReplayResult"),
    "results.benchmark": ("BenchmarkResults",),
    "store.prompts": ("Prompt", "PromptCatalog"),
    "workflows.benchmark": ("Benchmark",),
    "scorers.deepeval": ("DeepEvalModel", "DeepEvalScorer"),
    "datasets.scenarios": ("Scenario", "SimulatedUser", "load_scenarios", "save_scenarios"),
    "results.simulation": ("SimulationResult", "SimulationResults"),
    "workflows.generate": ("agenerate_scenarios", "generate_scenarios"),
    "workflows.harden": ("HardeningReport", "Recommendation", "aharden", "harden"),
    "workflows.simulate": ("asimulate", "simulate"),
    "analysis.comparison": ("CaseChange", "ScorerChange"),
    "analysis.gate": ("GateReport",),
    "analysis.repeats": ("FlakyCase",),
    "analysis.metrics": ("MetricSummary",),
    "core.errors": (
        "DatasetError",
        "EvalError",
        "ModelAccessError",
        "ModelError",
        "PlatformError",
        "PlatformNotConnectedError",
        "StoreError",
        "UsageError",
    ),
    "core.records": ("AgentResult", "CaseResult", "Sample", "ScorerResult"),
    "core.scorer": ("Scorer",),
    "core.usage": ("ModelCall", "Usage"),
    "models.client": ("LLMClient",),
    "models.exchange": ("LLMResponse", "ToolCall"),
    "models.pricing": ("set_rate_overrides",),
    "scorers.judges.criteria": ("GEval", "LLMJudge"),
    "scorers.judges.decision": ("DecisionJudge",),
    "scorers.judges.moderation": ("OpenAIModeration",),
    "scorers.judges.pairwise": ("PairwiseJudge",),
    "scorers.judges.panel": ("JudgePanel",),
    "scorers.judges.qualities": (
        "AnswerRelevancy",
        "Bias",
        "ReflectionQuality",
        "TaskCompletion",
        "Toxicity",
    ),
    "scorers.judges.rag": ("ContextPrecision", "ContextRecall", "Faithfulness", "Hallucination"),
    "scorers.combining": ("AllOf", "Not", "Weighted"),
    "scorers.judges.conversations": (
        "ConversationCoherence",
        "ConversationRelevancy",
        "GoalCompletion",
        "KnowledgeRetention",
        "RoleAdherence",
    ),
    "scorers.judges.injection": ("PromptInjection",),
    "scorers.privacy": ("PIILeakage",),
    "scorers.retrieval": ("MRR", "NDCGAtK", "PrecisionAtK", "RecallAtK"),
    "scorers.semantic": ("SemanticSimilarity",),
    "scorers.similarity": ("BLEUScore", "ChrF", "LevenshteinDistance", "ROUGEScore", "TokenF1"),
    "scorers.trajectories": (
        "CycleEfficiency",
        "ForbiddenTools",
        "PathCorrectness",
        "StepEfficiency",
        "ToolCallCorrectness",
        "ToolUsageAccuracy",
        "TrajectoryMatch",
    ),
    "remote.connection": ("connect", "disconnect"),
    "store.cache": ("clear_judge_cache",),
    "datasets.dataset": ("Dataset",),
    "results.comparison": ("RunComparison", "compare_runs"),
    "results.run": ("EvalResults", "gate", "load_run"),
    "scorers.budgets": ("CostUnder", "Latency"),
    "scorers.numbers": ("NumericMatch",),
    "scorers.structured": ("JSONMatch", "JSONSchema", "JSONValid"),
    "scorers.text": ("Contains", "ExactMatch", "LengthBetween", "RegexMatch"),
    "pytest_plugin.marks": ("case", "pytest_dataset"),
    "workflows.audit": ("JudgeAudit", "audit_judge", "sample_to_label"),
    "workflows.evaluate": ("aevaluate", "evaluate"),
    "workflows.rescore": ("arescore", "rescore"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tallymark' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tallymark.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
