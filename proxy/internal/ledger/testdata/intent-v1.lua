#!lua name=keyway_transaction_2_SLOT
redis.register_function('keyway_transaction_2_SLOT', function() end)
--{"version":1,"proxy":"proxy-1","slot":"SLOT","serial":7,"shards":["s0","s1"],"database":3,"part":"KjINCiQ0DQpJTkNSDQokMg0K/wANCg==","rest":"KjINCiQzDQpERUwNCiQxDQpiDQo=","redo":"KjINCiQzDQpERUwNCiQxDQpjDQo="}
