"""LangChain's chat history and vector store."""

from cassandra.cluster import Session
from langchain_community.chat_message_histories import CassandraChatMessageHistory
from langchain_community.vectorstores import Cassandra
from langchain_core.embeddings import DeterministicFakeEmbedding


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


def test_vector_store(session: Session) -> None:
    store = Cassandra(DeterministicFakeEmbedding(size=64), session, keyspace="python", table_name="documents")
    texts = [f"note {n}" for n in range(100)]
    store.add_texts(texts, [{"parity": "odd" if n % 2 else "even"} for n in range(100)], ids=texts)

    # Equal texts have equal embeddings, and the others are random.
    [(nearest, score), *others] = store.similarity_search_with_score("note 7", k=4)
    assert (nearest.page_content, nearest.metadata, round(score, 4)) == ("note 7", {"parity": "odd"}, 1)
    assert len(others) == 3
    even = store.similarity_search("note 7", k=5, filter={"parity": "even"})
    assert [document.metadata["parity"] for document in even] == ["even"] * 5
    assert store.max_marginal_relevance_search("note 8", k=2)[0].page_content == "note 8"
    assert len(list(store.metadata_search({"parity": "odd"}, n=100))) == 50

    store.delete(["note 7"])
    remaining = store.similarity_search("note 7", k=3)
    assert [document.id for document in remaining] == [document.id for document, _ in others]
    store.clear()
    assert store.similarity_search("note 8") == []
