"""The server's side of MQTT: its link to a broker, the packets that arrive on it, and their answers."""
