"""The formats that carry their own types: HGB, TU and RDF."""
