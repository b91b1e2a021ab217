"""What runs inside an agent or a gateway: following snapshots, and answering from them.

Users meet `registry`, `pin` and `toolset`. Behind them are `following`, `lookups` and `calls`.
"""
