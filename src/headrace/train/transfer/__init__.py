"""A trained model, tuned on other data: what `headrace finetune` does."""
