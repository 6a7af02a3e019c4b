from concurrent.futures import ThreadPoolExecutor

from tallymark import Prompt, PromptCatalog


def test_versions_count_for_each_name_and_model(db):
    with PromptCatalog(db) as catalog:
        for model, text in (("a", "one"), ("a", "two\0"), ("b", "three")):
            catalog.store_prompt(Prompt(name="p", model_id=model, prompt=text, metrics={"n": 1}))
        assert [(p.version, p.prompt) for p in catalog.retrieve_all("p", "a")] == [
            (2, "two\0"),
            (1, "one"),
        ]
        assert catalog.retrieve_last("p", "b").metrics == {"n": 1}
        assert (catalog.retrieve_names(), catalog.retrieve_model_ids()) == (["p"], ["a", "b"])
        assert (catalog.delete_all("p", "a"), catalog.retrieve_last("p", "a")) == (2, None)


def test_several_connections_at_once_overwrite_nothing(db):
    def store(writer):
        with PromptCatalog(db) as catalog:
            return [
                catalog.store_prompt(Prompt("p", "a", f"{writer} {n}")).version for n in range(25)
            ]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(v for some in pool.map(store, range(4)) for v in some) == list(range(1, 101))
    assert len({prompt.prompt for prompt in PromptCatalog(db).retrieve_all("p", "a")}) == 100
