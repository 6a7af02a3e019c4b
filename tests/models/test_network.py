"""Open files, certificates and proxies."""

import ssl
import sys
import time

import pytest
import trustme

from provider import Provider
from support import python
from tallymark import LLMClient, UsageError, connect


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
@pytest.mark.parametrize("can_be_raised", [True, False])
def test_more_calls_at_once_than_there_may_be_open_files(provider, can_be_raised):
    def answer(seen):
        deadline = time.monotonic() + (20 if can_be_raised else 0.3)
        while len(provider.seen) < 300 and time.monotonic() < deadline:
            time.sleep(0.05)
        return "A"

    provider.answer = answer
    done = python(f"""
        import resource, tallymark
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1] if {can_be_raised} else 256
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        cases = [{{"input": str(n), "expected": "A"}} for n in range(300)]
        agent = tallymark.LLMClient("openai:m", max_retries=0).acomplete
        print(tallymark.evaluate(agent, cases, concurrency=300).metrics["exact_match"].passed)
    """)
    assert done.stdout == "300\n", done.stderr
    assert (len({seen.peer for seen in provider.seen}) == 300) == can_be_raised


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for Linux's certificates")
def test_a_python_with_no_certificates_of_its_own_asks_the_system(monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("system.pem")
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    with Provider(tls) as server:
        done = python(f"""
            import ssl, tallymark, truststore._openssl
            ssl.get_default_verify_paths = lambda: ssl.DefaultVerifyPaths(*[None] * 6)
            client = tallymark.LLMClient("vllm:m", base_url="{server.url}", max_retries=0)
            for system_files in ([], ["system.pem"]):
                truststore._openssl._CA_FILE_CANDIDATES = system_files
                try:
                    print(client.complete("Hi").content)
                except tallymark.ModelAccessError as error:
                    print("certificate verify failed" in str(error))
        """)
    assert done.stdout == "True\nIt is Lisbon.\n", done.stderr


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "SOCKS4"])
def test_a_socks_proxy_is_refused_by_name(provider, monkeypatch, scheme):
    for variable in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("ALL_PROXY", provider.origin.replace("http://", f"{scheme}://me:hunter22@"))
    assert LLMClient("openai:m").complete("Hi").content  # no_proxy names this server
    monkeypatch.setenv("no_proxy", "")
    for make in (lambda: LLMClient("openai:m"), lambda: connect("a-key", provider.origin)):
        with pytest.raises(UsageError, match=f"ALL_PROXY names a {scheme.lower()} proxy") as caught:
            make()
        assert "hunter22" not in str(caught.value)
