import java.util.List;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.metadata.authorizer.StandardAuthorizer;
import org.apache.kafka.server.authorizer.Action;
import org.apache.kafka.server.authorizer.AuthorizableRequestContext;
import org.apache.kafka.server.authorizer.AuthorizationResult;

/** Allows everything but DescribeConfigs on topics whose names start with "hidden". */
public class ConfigHider extends StandardAuthorizer {
    @Override
    public List<AuthorizationResult> authorize(AuthorizableRequestContext context, List<Action> actions) {
        return actions.stream().map(ConfigHider::decide).toList();
    }

    private static AuthorizationResult decide(Action action) {
        boolean isHidden = action.resourcePattern().name().startsWith("hidden");
        return isHidden && action.operation() == AclOperation.DESCRIBE_CONFIGS
                ? AuthorizationResult.DENIED
                : AuthorizationResult.ALLOWED;
    }
}
