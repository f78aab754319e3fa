"""The page of `ane view`. These modules gather plain records, and the scripts in web/ draw them."""
