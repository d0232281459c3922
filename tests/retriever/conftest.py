import pytest

from perdure import SqlRetriever, SqlStore, Workflow
from support.databases import execute

SHOP = [
    "create table customers (id int primary key, name varchar(50) not null, ssn varchar(50))",
    """create table orders (id int primary key, customer_id int, note varchar(50), total int,
       foreign key (customer_id) references customers (id))""",
    "create table salaries (customer_id int, secret varchar(50), foreign key (customer_id) references customers (id))",
    "create view all_orders as select * from orders",
    "create view view_of_view as select note from all_orders",
    "insert into customers values (1, 'Ada', 'HIDDEN ssn'), (2, 'Grace', 'HIDDEN too')",
    "insert into orders values (1, 1, 'lamp', 10), (2, 2, 'HIDDEN order', 20), (3, 1, 'desk', 30)",
    "insert into salaries values (1, 'HIDDEN pay')",
]


@pytest.fixture
def shop(store_url):
    """A shop in each database, beside Perdure's own tables under two prefixes. What must not be seen says HIDDEN."""
    execute(store_url, *SHOP)
    for prefix in ("perdure_", "agents_"):
        with SqlStore(store_url, table_prefix=prefix) as store:
            Workflow("w", store=store).run(run_id="HIDDEN run")
    return store_url


@pytest.fixture
def guarded(shop):
    """Makes a retriever that hides a table, a column and other customers' orders."""
    rules = {"exclude": ["salaries", "customers.ssn"], "row_filters": {"orders": "customer_id = :customer"}}
    return lambda model=None, **options: SqlRetriever(shop, model, **rules | options)
