# Topics only.
{}
