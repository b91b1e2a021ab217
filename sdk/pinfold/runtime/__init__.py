"""What runs inside an agent or a gateway: following snapshots, and answering from them."""
