"""The client. ../../unasync.py derives the blocking one from the one for asyncio."""
