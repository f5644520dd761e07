"""Learning of metrics, reference points and ensembles. `evometric` exports no name from here."""

__all__: list[str] = []
