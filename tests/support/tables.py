"""A table of events in PostgreSQL, and the settings of a source that reads it."""

import sqlalchemy


class Table:
    def __init__(self, postgres):
        url = postgres.new_url()
        self.source = f'url = "{url}"\ntable = "log"\ncursor = "n"\npoll = 0.05'
        own = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
        self._engine = sqlalchemy.create_engine(own, poolclass=sqlalchemy.NullPool)
        self._execute("create table log (n serial primary key, type text, id text, time float8)")

    def insert(self, events):
        self._execute("insert into log (type, id, time) values (:type, :id, :time)", events)

    def _execute(self, statement, values=None):
        with self._engine.begin() as connection:
            connection.execute(sqlalchemy.text(statement), values)
