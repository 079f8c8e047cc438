"""What a layer's weights can be given: initialisers, regularisers and constraints."""
