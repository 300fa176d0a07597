module steersman/tools

go 1.26.0
