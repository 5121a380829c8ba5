"""How each agent acts: collecting, greedy and warming up."""
