--- The settings of a connection, unless the user gives others. Times are in seconds.
return { request_rate = 1000, request_timeout = 30, outage_timeout = 1800 }
