"""Ships a Django order exactly once, wherever the process dies: `python django_orders.py shop.db [approve]`."""

import sys

import django
from django.conf import settings
from django.db import connection, models, transaction

from perdure import Workflow, agent, human, when
from perdure.integrations.django import atomic, store

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}})
django.setup()


class Order(models.Model):
    id = models.AutoField(primary_key=True)
    reserved = models.IntegerField(default=0)
    shipped = models.IntegerField(default=0)

    class Meta:
        app_label = "shop"


@agent(transaction=atomic())
def reserve(order: int) -> None:
    Order.objects.filter(id=order).update(reserved=models.F("reserved") + 1)


@agent(transaction=atomic())
def ship(order: int) -> None:
    Order.objects.filter(id=order).update(shipped=models.F("shipped") + 1)
    transaction.on_commit(lambda: print(f"Order {order} is on its way"))


approve = human("approved", prompt="Ship order {order}?")
shipping = Workflow("shipping", reserve, approve, when(lambda approved: approved, ship), store=store())

if __name__ == "__main__":
    # A project has migrations for this.
    if Order._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Order)

    # The order and its run come to exist together, and starting the same run again does nothing.
    with transaction.atomic():
        Order.objects.get_or_create(id=1)
        shipping.start({"order": 1}, run_id="order-1", tx=connection)

    run = shipping.resume("order-1")
    if run.pending and "approve" in sys.argv[2:]:
        run.pending[0].complete(True)
        run = shipping.resume("order-1")
    print(run.status, *Order.objects.values("reserved", "shipped"))
