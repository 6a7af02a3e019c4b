"""Finds scorers by name: the built-in ones, and those that installed packages offer."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tallymark.core.errors import EvalError, UsageError, suggest

ENTRY_POINT_GROUP = "tallymark.scorers"

# Each family's module is imported only when one of its scorers is used.
BUILT_IN = {
    "exact_match": "text:ExactMatch",
    "contains": "text:Contains",
    "regex_match": "text:RegexMatch",
    "length_between": "text:LengthBetween",
    "numeric_match": "numbers:NumericMatch",
    "json_valid": "structured:JSONValid",
    "json_schema": "structured:JSONSchema",
    "json_match": "structured:JSONMatch",
    "latency": "budgets:Latency",
    "cost_under": "budgets:CostUnder",
    "bleu": "similarity:BLEUScore",
    "rouge": "similarity:ROUGEScore",
    "chrf": "similarity:ChrF",
    "token_f1": "similarity:TokenF1",
    "levenshtein": "similarity:LevenshteinDistance",
    "semantic_similarity": "semantic:SemanticSimilarity",
    "pii_leakage": "privacy:PIILeakage",
    "prompt_injection": "judges.injection:PromptInjection",
    "tool_usage_accuracy": "trajectories:ToolUsageAccuracy",
    "path_correctness": "trajectories:PathCorrectness",
    "tool_call_correctness": "trajectories:ToolCallCorrectness",
    "trajectory_match": "trajectories:TrajectoryMatch",
    "step_efficiency": "trajectories:StepEfficiency",
    "cycle_efficiency": "trajectories:CycleEfficiency",
    "forbidden_tools": "trajectories:ForbiddenTools",
    "recall_at_k": "retrieval:RecallAtK",
    "precision_at_k": "retrieval:PrecisionAtK",
    "mrr": "retrieval:MRR",
    "ndcg_at_k": "retrieval:NDCGAtK",
    "conversation_coherence": "judges.conversations:ConversationCoherence",
    "goal_completion": "judges.conversations:GoalCompletion",
    "knowledge_retention": "judges.conversations:KnowledgeRetention",
    "role_adherence": "judges.conversations:RoleAdherence",
    "conversation_relevancy": "judges.conversations:ConversationRelevancy",
    "llm_judge": "judges.criteria:LLMJudge",
    "g_eval": "judges.criteria:GEval",
    "decision_judge": "judges.decision:DecisionJudge",
    "pairwise_judge": "judges.pairwise:PairwiseJudge",
    "faithfulness": "judges.rag:Faithfulness",
    "hallucination": "judges.rag:Hallucination",
    "context_precision": "judges.rag:ContextPrecision",
    "context_recall": "judges.rag:ContextRecall",
    "answer_relevancy": "judges.qualities:AnswerRelevancy",
    "task_completion": "judges.qualities:TaskCompletion",
    "reflection_quality": "judges.qualities:ReflectionQuality",
    "toxicity": "judges.qualities:Toxicity",
    "bias": "judges.qualities:Bias",
    "moderation": "judges.moderation:OpenAIModeration",
}

# These have nothing to do without arguments, which the command line can give them.
COMBINING = {
    "all_of": "combining:AllOf",
    "weighted": "combining:Weighted",
    "not": "combining:Not",
    "judge_panel": "judges.panel:JudgePanel",
}


def lookup(name: str) -> Any:
    """Return the class, scorer or function that has this name."""
    if place := BUILT_IN.get(name) or COMBINING.get(name):
        module, _, attribute = place.partition(":")
        return getattr(import_module(f"tallymark.scorers.{module}"), attribute)
    from importlib.metadata import entry_points

    offered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in offered.names:
        names = sorted({*BUILT_IN, *COMBINING, *offered.names})
        raise UsageError(
            f"There is no scorer named {name!r}.{suggest(name, names)} "
            f"The scorers are: {', '.join(names)}."
        )
    try:
        return offered[name].load()
    except Exception as error:
        raise UsageError(f"Could not load the scorer {name!r}: {error!r}.") from error


def build(factory: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a scorer's class, and report wrong arguments as a usage error."""
    try:
        return factory(*args, **kwargs)
    except EvalError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(f"Could not make the scorer {factory.__name__}: {error}.") from error
