from proftools.cli.main import main

main()
