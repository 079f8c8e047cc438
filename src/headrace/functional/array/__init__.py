"""The functions that stand directly under `hr`, grouped as in the array API standard."""
