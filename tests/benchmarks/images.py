"""How long images of the largest size keep another editor waiting, at each stage of their life."""

import base64
import random

from hermesd.frontends.acp.content import MAX_IMAGE_BYTES
from tests.benchmarks.rig import MAX_STALL_MS, installed, measure, warm


def run(scratch):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(MAX_IMAGE_BYTES - 8)).decode()
    image = {"type": "image", "mimeType": "image/png", "data": data}
    with installed(scratch) as (hermesd, model, _):
        warm(hermesd, model)
        model.otherwise["main"] = "Seen"
        editor = hermesd.editor().new()

        def stage(what, work):
            model.forget()
            cost = measure(hermesd, work)
            figure = f"{cost.seconds:.2f} s; +{cost.added_mb:.0f} MB; stall {cost.stall_ms:.0f} ms"
            return what, figure, cost.stall_ms <= MAX_STALL_MS

        def prompt(*blocks, images):
            editor.prompt(*blocks)
            sent = [x for message in model.requests[-1]["messages"][1:] for x in message["content"]]
            assert sum(isinstance(x, dict) and x["image_url"]["url"].endswith(data) for x in sent) == images

        def load():
            replayed = hermesd.editor().load(editor.session).updates("user_message_chunk")
            assert [x["content"] for x in replayed].count(image) == 4

        yield stage("A prompt with a 20 MiB image", lambda: prompt(image, images=1))
        yield stage("The next prompt", lambda: prompt("More", images=1))
        editor.prompt(image)
        yield stage("A prompt with two more, after two", lambda: prompt(image, image, images=4))
        yield stage("The next prompt, after four", lambda: prompt("More", images=4))
        yield stage("Replay the four", load)
        hermesd.stop()
        warm(hermesd, model)
        yield stage("Load them after a restart, and replay", load)
        yield stage("Index that session for a search", lambda: hermesd.run("sessions", "search", "More"))
        yield stage("Delete it", lambda: hermesd.run("sessions", "delete", editor.session))
