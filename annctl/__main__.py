from annctl.cli.main import main

main()
