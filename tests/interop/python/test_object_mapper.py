"""cqlengine, the Python driver's object mapper."""

import pytest
from cassandra.cluster import Session
from cassandra.cqlengine import columns, connection, management
from cassandra.cqlengine.models import Model
from cassandra.cqlengine.query import BatchQuery, LWTException
from cassandra.cqlengine.usertype import UserType


class Place(UserType):
    city = columns.Text()


class Post(Model):
    __keyspace__ = "mapper"
    __options__ = {"compaction": {"class": "LeveledCompactionStrategy"}}
    author = columns.Text(partition_key=True)
    number = columns.Integer(primary_key=True, clustering_order="DESC")
    biography = columns.Text(static=True)
    topic = columns.Text(index=True)
    place = columns.UserDefinedType(Place)
    tags = columns.Set(columns.Text)
    edits = columns.List(columns.Integer)
    votes = columns.Map(columns.Text, columns.Integer)


class RatedPost(Post):
    __table_name__ = "post"
    rating = columns.Double()


class Views(Model):
    __keyspace__ = "mapper"
    author = columns.Text(primary_key=True)
    total = columns.Counter()


def test_models(session: Session, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CQLENG_ALLOW_SCHEMA_MANAGEMENT", "1")
    connection.setup(["127.0.0.1"], "mapper", port=session.cluster.port)
    management.create_keyspace_simple("mapper", replication_factor=1)
    for model in (Post, Views, Post):
        management.sync_table(model)

    with BatchQuery() as batch:
        for number in range(20):
            Post.batch(batch).create(author="a", number=number, topic=f"t{number % 10}", edits=[1])
    assert [post.number for post in Post.objects(author="a").limit(3)] == [19, 18, 17]
    assert [post.number for post in Post.objects(author="a", number__lt=2).order_by("number")] == [0, 1]
    assert [post.number for post in Post.objects(topic="t3")] == [13, 3]

    post = Post.get(author="a", number=5)
    post.update(biography="b", place=Place(city="Oslo"), tags={"x"}, edits=[0, 1, 2], votes={"up": 1})
    Post.objects(author="a", number=5).update(tags__add={"y"}, edits__append=[3], votes__update={"down": 2})
    post = Post.get(author="a", number=5)
    assert (post.biography, post.place.city, post.tags) == ("b", "Oslo", {"x", "y"})
    assert (post.edits, post.votes) == ([0, 1, 2, 3], {"up": 1, "down": 2})

    with pytest.raises(LWTException):
        Post.if_not_exists().create(author="a", number=5)
    post.iff(topic="t5").update(topic="changed")
    Post.get(author="a", number=6).delete()
    assert Post.objects(author="a").count() == 19

    management.sync_table(RatedPost)
    RatedPost.objects(author="a", number=5).update(rating=4.5)
    assert RatedPost.get(topic="changed").rating == 4.5

    for _ in range(2):
        Views.objects(author="a").update(total=3)
    assert Views.get(author="a").total == 6
    management.drop_keyspace("mapper")
    connection.unregister_connection("default")
