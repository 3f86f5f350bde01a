from fedstack.cli.main import main

main()
