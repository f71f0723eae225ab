-- leave() removes the calling worker and hands over whatever it still owns, counting no crash.
remove_worker(node, false)
return {'ok'}
