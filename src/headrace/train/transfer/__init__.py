"""A trained classifier with a new head, for other classes: what `headrace finetune` does."""
