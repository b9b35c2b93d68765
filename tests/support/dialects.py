"""How each model API puts a reply on the wire."""

import json


def is_completion(request):
    return request.path.endswith("/chat/completions")


def model_name(request):
    return request["model"]


def encode(request, reply):
    """The content type and the events. The last event is the one that says that the reply is whole."""
    return "text/event-stream", _chat(reply)


def _chunks(reply):
    return reply.text if isinstance(reply.text, list) else [reply.text] if reply.text else []


def _chat(reply):
    def event(delta, finish=None, **more):
        body = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}
        return f"data: {json.dumps(body)}\n\n".encode()

    events = [event({"reasoning_content": reply.thought})] if reply.thought else []
    events += [event({"content": chunk}) for chunk in _chunks(reply)]
    for index, call in enumerate(reply.calls):
        events.append(event({"tool_calls": [{"index": index, "id": call.id, "function": {"name": call.name}}]}))
        events.append(event({"tool_calls": [{"index": index, "function": {"arguments": call.arguments}}]}))
    usage = {"usage": {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1]}} if reply.usage else {}
    finish = "tool_calls" if reply.calls and reply.finish == "stop" else reply.finish
    return [*events, event({}, finish, **usage) + b"data: [DONE]\n\n"]
