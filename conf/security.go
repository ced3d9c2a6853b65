package conf

// Security holds a pool's security settings.
type Security struct{}

func (p *placedPool) securityFields() fields { return fields{} }

// checkSecurity makes the checks that involve more than one setting.
func (l *loader) checkSecurity(*placedPool) error { return nil }
