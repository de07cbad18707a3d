"""All that differs between asyncio and trio. No other module imports trio, or asks which loop it runs on.

Cancel scopes and task groups are anyio's, since the HTTP clients use them too and two kinds of scope would pierce each
other's shields. What is hot (the clock, wake-ups, a hop to a thread) goes straight to each loop.
"""
