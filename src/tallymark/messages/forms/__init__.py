"""The forms of messages. To add one, write a file with its `FORM`, and list it here."""

from tallymark.messages.forms import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    openai_chat,
    openai_responses,
    opentelemetry,
    pydantic_ai,
    vercel,
)

# Where a message has one call in two of its fields, that of the earlier form counts.
FORMS = (
    openai_chat.FORM,
    openai_responses.FORM,
    anthropic.FORM,
    gemini.FORM,
    bedrock.FORM,
    opentelemetry.FORM,
    vercel.FORM,
    langchain.FORM,
    pydantic_ai.FORM,
)
