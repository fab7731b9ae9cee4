"""The front end for code without asyncio."""
