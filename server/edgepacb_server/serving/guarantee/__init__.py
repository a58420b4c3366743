"""The live guarantee: ledgers, their audits, and calibration on live frames."""
