"""`hr.compile`: a model as a folder that Python imports and C links, without headrace."""
