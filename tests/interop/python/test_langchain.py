"""LangChain's chat history."""

from cassandra.cluster import Session
from langchain_community.chat_message_histories import CassandraChatMessageHistory


def test_chat_history(session: Session) -> None:
    def history(name: str) -> CassandraChatMessageHistory:
        return CassandraChatMessageHistory(name, session=session, keyspace="python", ttl_seconds=3600)

    first, second = history("first"), history("second")
    first.add_user_message("Where is Oslo?")
    first.add_ai_message("In Norway.")
    second.add_user_message("Hello")
    found = [(message.type, message.content) for message in history("first").messages]
    assert found == [("human", "Where is Oslo?"), ("ai", "In Norway.")]

    first.clear()
    assert first.messages == []
    assert len(second.messages) == 1
