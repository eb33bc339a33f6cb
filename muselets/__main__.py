from muselets.commands.main import script

script()
