"""Steps that choose their children at run time. Each can also run alone, as a workflow of its own."""
