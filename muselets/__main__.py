from muselets.commands.main import main

main()
