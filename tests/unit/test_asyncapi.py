"""The AsyncAPI document in docs/."""

import json

from planyard.events import asyncapi
from planyard.events.envelope import Payload
from planyard.events.requests import REQUESTS
from tests.support.yards import ROOT


def types_below(model):
    return {vars(model).get("event_type")}.union(*map(types_below, model.__subclasses__())) - {None}


def test_the_document_is_current():
    kept = json.loads((ROOT / "docs/asyncapi.json").read_text())

    assert kept == asyncapi.document(), "run `python -m planyard.events.asyncapi > docs/asyncapi.json`"


def test_the_document_covers_every_type_of_event():
    channels = asyncapi.document()["channels"]

    assert channels["events"]["messages"].keys() == types_below(Payload)
    assert channels["requests"]["messages"].keys() == {f"{name}.request" for name in REQUESTS}
