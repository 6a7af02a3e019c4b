"""A real server in a process of its own, and plain HTTP to it."""

import http.client
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from support import COMMAND
from tallymark.store.keys import Keys
from tallymark.store.runs import Store

UNREADABLE = "WARNING:  Invalid HTTP request received.\n"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def words(self):
        """What a page says, without its markup."""
        return " ".join(re.sub(r"<[^>]*>", " ", self.text.partition("<main")[2]).split())

    def rows(self):
        """The links of a page's rows."""
        return [u.replace("&amp;", "&") for u in re.findall(r'data-row.*?href="(.*?)"', self.text)]


class Server:
    """`command` is `ui` or `serve`. Anything that the server logs fails the test."""

    def __init__(self, command, db, *options, program=COMMAND):
        self.db, self.port, self.key = str(db), 0, None
        self._command = [*program, command, "--db", self.db, *options]
        self._log = Path(f"{command}-{id(self)}.log").resolve()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._command, "--port", str(self.port)], stdout=subprocess.PIPE, stderr=log
            )
        said = self.process.stdout.readline().decode()
        assert "http://" in said, self._log.read_text()
        self.url = re.search(r"http://\S+", said)[0]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def new_key(self, project, can_write=True):
        return Keys(Store.open(self.db)).create(project, can_write)

    def ask(self, method, path, body=None, *, key=..., form=None, data=None, headers=None):
        key, headers = self.key if key is ... else key, dict(headers or {})
        if key:
            headers["X-API-Key"] = key
        if form is not None:
            body, headers["Content-Type"] = urlencode(form), "application/x-www-form-urlencoded"
        if data is not None:
            body, headers["Content-Type"] = json.dumps(data), "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Answer(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def get(self, path, **options):
        """Return a page that must be there, after any redirect."""
        answer = self.ask("GET", path, **options)
        if answer.status == 303:
            return self.get(answer.headers["Location"], **options)
        assert answer.status == 200, (path, answer.text[-1500:])
        return answer

    def submit(self, path, **form):
        """Send a form that must be taken, and return where it leads."""
        answer = self.ask("POST", path, form=form)
        assert answer.status == 303, answer.words
        return answer.headers["Location"]

    __enter__ = start

    def __exit__(self, *details):
        self.kill()
        assert not (logged := self._log.read_text().replace(UNREADABLE, "")), logged
