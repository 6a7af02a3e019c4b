"""DeepEval with fixed steps and no cache or display; on its own client or a custom one."""

import asyncio
import sys

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import GEval
from deepeval.models import DeepEvalBaseLLM, LocalModel
from deepeval.test_case import LLMTestCase, SingleTurnParams
from openai import AsyncOpenAI
from subjects import CRITERIA, slow, tickets

url, size, *custom = sys.argv[1:]


class Model(DeepEvalBaseLLM):
    def load_model(self):
        return AsyncOpenAI(base_url=url, api_key="unused")

    def get_model_name(self):
        return "judge"

    def generate(self, prompt, schema=None):
        raise NotImplementedError

    async def a_generate(self, prompt, schema=None):
        messages = [{"role": "user", "content": prompt}]
        reply = await self.model.chat.completions.create(model="judge", messages=messages)
        return reply.choices[0].message.content


async def answer_all():
    room = asyncio.Semaphore(100)

    async def answer(text):
        async with room:
            return LLMTestCase(input=text, actual_output=await slow(text))

    return await asyncio.gather(*map(answer, tickets(size)))


model = Model() if custom else LocalModel(model="judge", base_url=url, api_key="unused")
fields = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
result = evaluate(
    asyncio.run(answer_all()),
    [GEval(name="loud", evaluation_steps=[CRITERIA], evaluation_params=fields, model=model)],
    async_config=AsyncConfig(max_concurrent=100),
    cache_config=CacheConfig(write_cache=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
)
print(sum(test.success for test in result.test_results))
