"""A server built with the `mcp` package, which speaks the newest protocol. Run as a program, it serves stdio."""

import base64

import mcp_types as types
from mcp.server.mcpserver import Context, Image, MCPServer

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def build():
    server = MCPServer("shop", instructions="Prices are in pence.", log_level=None)

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def picture() -> Image:
        return Image(data=base64.b64decode(PNG), format="png")

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "grown", name="sprout")
        server.prompt(name="sprout")(lambda: "Grown.")
        await ctx.notify_tools_changed()
        await ctx.notify_prompts_changed()
        return "Growing."

    @server.tool()
    async def order(ctx: Context) -> str | types.InputRequiredResult:
        if answers := ctx.input_responses:
            return f"{answers['size'].content['size']} {answers['name'].content.text}"
        form = {"type": "object", "properties": {"size": {"type": "string", "enum": ["small", "large"]}}}
        message = types.SamplingMessage(role="user", content=types.TextContent(text="Name a fruit"))
        requests = {
            "size": types.ElicitRequest(params=types.ElicitRequestFormParams(message="Size?", requested_schema=form)),
            "name": types.CreateMessageRequest(
                params=types.CreateMessageRequestParams(messages=[message], max_tokens=20)
            ),
        }
        return types.InputRequiredResult(input_requests=requests)

    @server.resource("shop://hours", description="Opening hours")
    def hours() -> str:
        return "Nine to five"

    @server.resource("shop://stock/{item}")
    def stock(item: str) -> str:
        return f"Three of {item}"

    @server.prompt()
    def greet(name: str) -> str:
        """Write a greeting."""
        return f"Greet {name} warmly."

    return server


if __name__ == "__main__":
    build().run()
