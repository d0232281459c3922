from django.db import models


class Base(models.Model):
    id = models.AutoField(primary_key=True)

    class Meta:
        abstract = True


class Tag(Base):
    word = models.CharField(max_length=20)


class Customer(Base):
    """Someone who has bought something."""

    name = models.CharField(max_length=50, db_column="full_name", help_text="As on the invoice")
    tier = models.CharField(max_length=1, choices=[("g", "Gold"), ("s", "Silver")])
    tags = models.ManyToManyField(Tag)


class Company(Customer):
    vat = models.CharField(max_length=20)


class Regular(Customer):
    class Meta:
        proxy = True


class Sale(Base):
    note = models.CharField(max_length=100, unique=True)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    agent = models.ForeignKey(Customer, models.CASCADE, null=True, db_constraint=False, related_name="+")
