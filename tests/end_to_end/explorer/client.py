"""A lake whose fields are known, and a client that asks the explorer as its page does."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np

from tests.query.display.lakes import MARKUP, lake_of, video

ALL = "select sample_id from clips"
ENDLESS = f"{ALL} where mass < (select max(hash(range)) from range(1e15::bigint))"
CLIPS = [
    {
        "sample_id": f"clip{n:02}" + (MARKUP if n == 1 else ""),
        "family_id": f"family{n // 3}",
        "split": ["train", "test", None][n // 12],
        "camera": ["front", "it's", MARKUP][n % 3] if n < 24 else "front",
        "mass": round(0.1 * n + 0.3, 1),
        "order": n % 2,
    }
    for n in range(30)
]


def varied_lake(folder):
    clips = {}
    for number, fields in enumerate(CLIPS):
        arrays = {
            "rgb": video(number % 6, 20),
            "depth": np.arange(20 * 18 * 24, dtype=np.float32).reshape(20, 18, 24) / 8,
            "height": np.arange(20.0) * number,
        }
        clips[fields["sample_id"]] = fields | arrays
    return lake_of(folder, clips, factors=["camera"], fps=20)


class Client:
    def __init__(self, address):
        self.address = urlsplit(address)

    def send(self, path, body=None, **headers):
        """The connection, before its answer."""
        connection = HTTPConnection(self.address.hostname, self.address.port)
        target = path if path.startswith("/") else self.address.path + path
        if body is None:
            connection.request("GET", target, headers=headers)
        else:
            connection.request("POST", target, json.dumps(body), headers)
        return connection

    def raw(self, path, body=None, **headers):
        connection = self.send(path, body, **headers)
        try:
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def ask(self, route, body=None):
        status, answer = self.raw(f"api/{route}", body)
        assert status == 200, answer
        return json.loads(answer)

    def refusal(self, route, body=None):
        status, answer = self.raw(f"api/{route}", body)
        assert status in (400, 403), answer
        return json.loads(answer)["error"]

    def search(self, sql=ALL, **options):
        result = self.ask("search", {"sql": sql, **options})
        return result | {"facets": {facet["name"]: facet for facet in result["facets"]}}

    def click(self, sql, facet, *labels):
        """Ticks or unticks these values."""
        known = self.search(sql, facets=[facet])["facets"][facet]["labels"]
        codes = [known.index(label) for label in labels]
        return self.search(sql, filters=[{"facet": facet, "codes": codes, "toggles": True}])

    def items(self, sql):
        return [card["item"] for card in self.ask("cards", {"sql": sql, "first": 0, "count": 200})]
